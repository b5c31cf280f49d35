artifact_location: mlruns/1
creation_time: 1798205111994
experiment_id: '1'
last_update_time: 1798205111994
lifecycle_stage: active
name: old
