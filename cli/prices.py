"""gpufleet prices"""

from datetime import UTC, datetime
from pathlib import Path

import typer

from ..awsclient.session import OperationError
from ..spec.config import price_table

app = typer.Typer(help="Manage the price table that cost estimates use.", no_args_is_help=True)


@app.command()
def refresh() -> None:
    """Rebuild this project's price table from the AWS Pricing API. Needs pricing:GetProducts."""
    from ..ops.cost.refresh import fetch, unpriced

    path = price_table.location(Path.cwd())
    draft = path.with_suffix(".draft")
    try:
        prices = fetch(datetime.now(UTC).date())
        draft.write_text(prices.to_json(), encoding="utf-8")
        draft.replace(path)
    except (OperationError, OSError) as error:
        raise OperationError(f"{error} The table is unchanged.") from None
    print(f"Wrote {sum(map(len, prices.usd.values()))} prices to {path}. Commit it.")
    if missing := unpriced(prices):
        print(f"AWS lists no price for {', '.join(missing)}. Plans show those as unknown.")
