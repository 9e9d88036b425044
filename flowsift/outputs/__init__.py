"""Event delivery to SIEM outputs. It needs no running server: see `dispatcher.AlertDispatcher`."""
