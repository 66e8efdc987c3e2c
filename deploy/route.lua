-- Orthanc: send each CT series to Mediastinode once it has stopped growing.
-- Needs a modality named "mediastinode" in "DicomModalities", and this file in "LuaScripts".
-- The results are SEG, SR and OT, so they are never sent back.

function OnStableSeries(seriesId, tags, metadata)
  if tags["Modality"] ~= "CT" then
    return
  end
  -- As a job, so that Orthanc does not wait, and a failure can be resubmitted from its job list.
  local request = { Resources = { seriesId }, Synchronous = false }
  RestApiPost("/modalities/mediastinode/store", DumpJson(request, true))
end
