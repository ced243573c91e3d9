"""Task execution on local workers or a cluster, device selection and progress reporting."""
