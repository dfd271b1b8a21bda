-- Answers Envoy's own requests for secrets with what the files hold at this moment.
local function read(handle, path)
  local file = assert(io.open(path, 'rb'))
  local bytes = file:read('*a')
  file:close()
  assert(bytes and #bytes > 0, path .. ' is empty')
  return '{"inline_bytes": "' .. handle:base64Escape(bytes) .. '"}'
end

function envoy_on_request(handle)
  local body, secret = handle:body(), nil
  if body:getBytes(0, body:length()):find('"chancery_files_ca"', 1, true) then
    secret = '"name": "chancery_files_ca", "validation_context": {"trusted_ca": ' .. read(handle, ca) .. '}'
  else
    secret = '"name": "chancery_files_certificate", "tls_certificate": {"certificate_chain": '
      .. read(handle, certificate) .. ', "private_key": ' .. read(handle, key) .. '}'
  end
  local url = 'type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret'
  handle:respond({[':status'] = '200'}, '{"resources": [{"@type": "' .. url .. '", ' .. secret .. '}]}')
end
