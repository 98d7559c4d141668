"""Pure functions from a result to Plotly figures. The browser adds the light or dark theme."""
