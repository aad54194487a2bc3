"""Our speed beside our peers', on the same work in the same run."""
