"""What the service can do. The API's routes and the pages are thin layers over this.

Every method blocks, returns plain values, and raises a QuantbenchError that says what is wrong.
"""

from pathlib import Path

from quantbench.protocol.inspection import Inspector
from quantbench.server.fleet import Fleet
from quantbench.server.installation import Installation
from quantbench.server.monitoring.alerts import Alerts
from quantbench.server.monitoring.destinations import Destinations
from quantbench.server.monitoring.schedules import Schedules
from quantbench.server.runs import Runs
from quantbench.server.uploads import Uploads


class Service:
    def __init__(self, installation: Installation, inspector: Inspector, scratch: Path) -> None:
        self.installation, self.settings = installation, installation.settings
        self.accounts = installation.accounts
        self.uploads = Uploads(installation, inspector, scratch)
        self.runs = Runs(installation)
        self.fleet = Fleet(installation.database)
        self.schedules = Schedules(installation, self.uploads.follow_hub)
        self.alerts = Alerts(installation.database)
        self.destinations = Destinations(installation.database, installation.settings)
