"""A cluster that answers as an access back end, in the tools' own formats."""
