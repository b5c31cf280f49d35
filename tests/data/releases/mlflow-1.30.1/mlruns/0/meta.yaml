artifact_location: mlruns/0
creation_time: 1798205111992
experiment_id: '0'
last_update_time: 1798205111992
lifecycle_stage: active
name: Default
