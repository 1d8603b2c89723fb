"""What a project keeps: its generated files, its store, its receipts and its evidence."""
