"""Jobs that recur, on an interval or by cron."""
