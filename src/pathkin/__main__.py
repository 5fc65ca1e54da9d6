"""`python -m pathkin`."""

from pathkin.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
