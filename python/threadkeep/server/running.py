"""Running the app on its own, under uvicorn."""

import uvicorn
from starlette.types import ASGIApp

KEEP_ALIVE_S = 75  # an agent is often silent for a model call's length
GRACE_S = 5


def make_server(app: ASGIApp) -> uvicorn.Server:
    """It logs no requests, and spends nothing on headers that no client reads."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=GRACE_S,
    )
    return uvicorn.Server(config)
