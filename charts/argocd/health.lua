-- Argo CD's health check for a ZookeeperCluster. docs/how-to/gitops.md says how to install it.
-- Argo CD passes the resource as `obj`, and offers no string library.

local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

local function holds(name)
  return conditions[name] ~= nil and conditions[name].status == "True"
end

local function verdict(health, name)
  return { status = health, message = conditions[name].reason .. ": " .. conditions[name].message }
end

-- Conditions about an earlier spec say nothing of this one.
if status.observedGeneration ~= obj.metadata.generation or conditions.Ready == nil then
  return { status = "Progressing", message = "The operator has not yet reported on this spec." }
end

-- A fault can come with Ready, as when a volume is filling.
if holds("Degraded") then
  return verdict("Degraded", "Degraded")
end

-- A stopped cluster is Ready too. Calling it Suspended would hold up every later sync wave.
if holds("Ready") then
  return verdict("Healthy", "Ready")
end

if holds("Progressing") then
  return verdict("Progressing", "Ready")
end

-- Nothing is broken, and nothing will happen until a person acts: the cluster is paused, or awaits a restore.
return verdict("Suspended", "Ready")
