"""Answer HEAD wherever GET is answered. As middleware, it adds nothing to the OpenAPI schema."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class HeadAsGet:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_no_body(message: Message) -> None:
            if message["type"] == "http.response.start":
                await send(message)
                # The server now reports a disconnect, which stops a download or an event stream.
                await send({"type": "http.response.body"})

        if scope.get("method") == "HEAD":
            await self._app({**scope, "method": "GET"}, receive, send_no_body)
        else:
            await self._app(scope, receive, send)
