"""A module for each format of file. `otel_stall.intake.files` chooses among them."""
