artifact_location: /moved/mlruns/529626917815713744
creation_time: 1798205464143
experiment_id: '529626917815713744'
last_update_time: 1798205464143
lifecycle_stage: active
name: old
