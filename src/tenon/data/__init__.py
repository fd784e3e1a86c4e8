"""What happened in an environment, in the form that learners take."""
