"""trtexec's logs and exports."""
