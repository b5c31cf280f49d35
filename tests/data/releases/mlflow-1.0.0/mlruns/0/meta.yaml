artifact_location: mlruns/0
experiment_id: '0'
lifecycle_stage: active
name: Default
