"""What each process needs: its log lines, the database, child processes and periodic tasks."""
