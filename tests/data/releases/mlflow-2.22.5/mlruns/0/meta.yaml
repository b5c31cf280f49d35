artifact_location: /moved/mlruns/0
creation_time: 1798205464136
experiment_id: '0'
last_update_time: 1798205464136
lifecycle_stage: active
name: Default
