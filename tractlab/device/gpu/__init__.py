"""GPUs: launch recipes for the sources in kernels/, and one driver per GPU API."""
