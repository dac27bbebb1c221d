"""Only Cython code calls this module; see _dense.pxd."""
