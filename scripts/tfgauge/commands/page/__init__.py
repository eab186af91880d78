"""html_report. The scripts in static/ draw what these files select."""
