"""From a fault to a diagnostic."""
