"""What every model and variant must do, as checks that a plug-in can run on itself."""
