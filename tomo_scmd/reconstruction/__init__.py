"""From a `Scan` to a `Result`, in memory."""
