"""Reports: what they hold (`content`), and how that becomes text (`text`) or an HTML page (`page`)."""
