"""The sections of a review. Apart from the other models, since every pytest run imports them as markers."""

SECTIONS = ("foundation", "gpu", "nvlink", "phy", "fabric", "switch", "job", "storage", "facility")
