-- Makes Orthanc forward CT and MR series to the modality that it knows as "pancreas", and try
-- again if the node is down or out of resources. List this file under "LuaScripts".
--
-- Retries are made at each new series. With "LuaHeartBeatPeriod": 30 (Orthanc 1.11.1 or newer)
-- they need none. Orthanc forgets them when it restarts.

local FIRST_WAIT_SECONDS, MAX_WAIT_SECONDS, MAX_TRIES = 60, 3600, 78  -- three days

local underWay = {}  -- by job
local waiting = {}   -- by series

local function startJob(series, permissive)
  local request = '{"Resources": ["%s"], "Synchronous": false, "Permissive": %s}'
  return RestApiPost('/modalities/pancreas/store', request:format(series, tostring(permissive)))
end

local function send(forward)
  waiting[forward.series] = nil
  local answer = startJob(forward.series, false)
  if answer then  -- or else the series has been deleted
    forward.tries = forward.tries + 1
    underWay[ParseJson(answer)['ID']] = forward
  end
end

function OnJobSuccess(jobId)
  underWay[jobId] = nil
end

function OnJobFailure(jobId)
  local forward = underWay[jobId]
  if not forward then return end
  underWay[jobId] = nil
  -- The job stopped at the first refusal, and one damaged image must not keep back the rest.
  -- A permissive job goes on, but always reports success, so it cannot replace the other.
  startJob(forward.series, true)
  if forward.tries >= MAX_TRIES then
    print('gave up forwarding series ' .. forward.series .. ' to pancreas')
    return
  end
  local wait = math.min(FIRST_WAIT_SECONDS * 2 ^ (forward.tries - 1), MAX_WAIT_SECONDS)
  forward.due = os.time() + wait
  waiting[forward.series] = forward
  print('series ' .. forward.series .. ' did not reach pancreas, and will be sent again')
end

function OnHeartBeat()
  for _, forward in pairs(waiting) do
    if forward.due <= os.time() then send(forward) end
  end
end

function OnStableSeries(seriesId, tags, metadata)
  if tags['Modality'] == 'CT' or tags['Modality'] == 'MR' then
    send({series = seriesId, tries = 0})
  end
  OnHeartBeat()
end
