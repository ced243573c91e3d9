"""Work that several stages share, with explicit arguments: fits, patches, plans and scoring."""
