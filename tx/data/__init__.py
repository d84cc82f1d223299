"""Files → pairs → vocabulary → packed batches."""
