"""`graphcert check`: judging a user's model, or replaying a finding."""
