"""The public facade. Its arguments and results use external ids, never codes."""

from pathkin.model.constructors import fit, load
from pathkin.model.model import Model

__all__ = ["Model", "fit", "load"]
