-- Makes Orthanc forward CT and MR series to the modality that it knows as "pancreas".
-- List this file under "LuaScripts" in Orthanc's configuration.
function OnStableSeries(seriesId, tags, metadata)
  if tags['Modality'] == 'CT' or tags['Modality'] == 'MR' then
    local job = '{"Resources": ["' .. seriesId .. '"], "Synchronous": false}'
    RestApiPost('/modalities/pancreas/store', job)
  end
end
