"""The report as one HTML page that needs nothing else: its styles, data and charting library are inside it."""
