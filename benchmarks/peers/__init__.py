"""Jobs of the libraries that Pathkin is compared with, and the process that runs them."""
