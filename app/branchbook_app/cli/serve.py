"""`branchbook serve`."""

import click


@click.command("serve")
@click.option("--port", type=click.IntRange(1, 65535), help="By default 8501, or the next that is free.")
@click.option("--host", default="127.0.0.1", help="The address to listen on. By default 127.0.0.1.")
@click.option("--no-browser", is_flag=True, help="Do not open a browser.")
def serve_command(port: int | None, host: str, no_browser: bool) -> None:
    """Open the app. The link that is printed holds its access token."""
    from branchbook_app.server.runtime_tuning import import_streamlit

    import_streamlit()
    from branchbook_app.server.main import run_server

    run_server(host, port, open_browser=not no_browser)
