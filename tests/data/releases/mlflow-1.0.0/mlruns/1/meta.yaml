artifact_location: mlruns/1
experiment_id: '1'
lifecycle_stage: active
name: old
