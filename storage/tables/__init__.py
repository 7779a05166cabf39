"""The tables of the log. A change here needs a migration in `storage/migrations`."""
