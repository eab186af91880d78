"""model_prof, profile_model() and tfprof's views."""
