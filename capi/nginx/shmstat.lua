-- shmstat for nginx and OpenResty, through LuaJIT's FFI. docs/c.md has an example.
local ffi = require "ffi"
local get_request = require("resty.core.base").get_request

ffi.cdef [[
typedef struct shmstat_segment shmstat_segment;
typedef struct shmstat_kind shmstat_kind;
typedef struct shmstat_series shmstat_series;
typedef struct shmstat_task shmstat_task;
typedef struct { uint32_t key; uint64_t value; } shmstat_option;
typedef struct { const char *data; size_t length; } shmstat_text;
typedef struct { uint64_t opaque[8]; } shmstat_guard;
typedef struct { const char *content_type, *body; size_t length; } shmstat_page;
typedef struct { uint32_t field, action; int64_t integer; double real; } shmstat_change;
typedef struct {
    const char *name; uint32_t type; const char *help, *unit, *exported_name;
    bool is_float, outlives; uint32_t combine; const double *bounds; size_t bound_count;
    int8_t precision;
} shmstat_field;
typedef struct {
    const char *name, *help; const char **labels; size_t label_count;
    const shmstat_field *fields; size_t field_count; uint32_t series_limit;
    const char *evict_by; bool role_label, free_labels, transient;
} shmstat_definition;

const char *shmstat_error(void);
int32_t shmstat_open(const char *, uint32_t, const shmstat_option *, size_t, shmstat_segment **);
void shmstat_close(shmstat_segment *);
int32_t shmstat_set_role(shmstat_segment *, const char *);
int32_t shmstat_register(shmstat_segment *, const shmstat_definition *, shmstat_kind **);
void shmstat_kind_free(shmstat_kind *);
void shmstat_update(shmstat_kind *, const shmstat_text *, size_t, const shmstat_change *, size_t);
int32_t shmstat_series_new(shmstat_kind *, const shmstat_text *, size_t, shmstat_series **);
void shmstat_series_free(shmstat_series *);
void shmstat_add(shmstat_series *, uint32_t, double);
void shmstat_observe(shmstat_series *, uint32_t, double);
shmstat_task *shmstat_task_new(shmstat_segment *);
void shmstat_task_free(shmstat_task *);
void shmstat_activity(shmstat_segment *, shmstat_task *, const char *, size_t, shmstat_guard *);
void shmstat_set_route(shmstat_segment *, shmstat_task *, const char *, size_t);
void shmstat_end(shmstat_guard *);
int32_t shmstat_read_page(shmstat_segment *, const char *, shmstat_page **);
void shmstat_page_free(shmstat_page *);

int getpwnam_r(const char *, void *, char *, size_t, void **);
]]

local C = ffi.load(ffi.os == "OSX" and "libshmstat.0.dylib" or "libshmstat.so.0")
local COUNTER, HISTOGRAM = 0, 2
local ADD, OBSERVE = 0, 2
local OPTIONS = { max_size = 1, slots = 2, mode = 4, owner = 5, group = 6 }
local MOST_LABELS = 32

local M = {}
local segment

local function check(status)
    if status ~= 0 then error("shmstat: " .. ffi.string(C.shmstat_error()), 0) end
end

-- Calls `make` with a place for a handle, which is freed with its last reference.
local function handle(type, free, make)
    local place = ffi.new(type .. " *[1]")
    check(make(place))
    return ffi.gc(place[0], free)
end

local function user_id(name)
    -- Every system's `struct passwd` starts so.
    local user = ffi.new "struct { char *name, *password; uint32_t id; char rest[256]; }"
    local buffer, found = ffi.new "char[16384]", ffi.new "void *[1]"
    ffi.C.getpwnam_r(name, user, buffer, ffi.sizeof(buffer), found)
    if found[0] == nil then error("shmstat: there is no user " .. name, 0) end
    return user.id
end

-- Opens or creates the segment, in `init_by_lua`. If nginx starts as root, `options.owner` must be
-- its workers' user, by name or by number.
function M.open(name, options)
    local given, count = ffi.new "shmstat_option[5]", 0
    for key, value in pairs(options or {}) do
        if not OPTIONS[key] then error("shmstat: there is no option " .. key, 2) end
        if key == "owner" and type(value) == "string" then value = user_id(value) end
        given[count], count = { OPTIONS[key], value }, count + 1
    end
    segment = handle("shmstat_segment", C.shmstat_close, function(place)
        return C.shmstat_open(name, 0, given, count, place)
    end)
    check(C.shmstat_set_role(segment, "master"))
end

-- In `init_worker_by_lua`. It also fails there, and not silently later, if a worker cannot attach.
function M.start_worker()
    check(C.shmstat_set_role(segment, "worker"))
end

local texts, change = ffi.new("shmstat_text[?]", MOST_LABELS), ffi.new "shmstat_change"
-- Keeps the strings that `texts` points into from being collected.
local strings = {}

local function spell(metric, values)
    local count = values and #values or 0
    if count ~= metric.label_count then
        error(("shmstat: %s takes %d label values"):format(metric.name, metric.label_count), 0)
    end
    for at = 1, count do
        local text = tostring(values[at])
        strings[at], texts[at - 1].data, texts[at - 1].length = text, text, #text
    end
    return count
end

local function update(metric, action, amount, values)
    change.action, change.real = action, amount
    C.shmstat_update(metric.kind, texts, spell(metric, values), change, 1)
end

local function series(metric, values)
    local held = handle("shmstat_series", C.shmstat_series_free, function(place)
        return C.shmstat_series_new(metric.kind, texts, spell(metric, values), place)
    end)
    return setmetatable({ held = held }, metric.of_series)
end

-- The kind is that of Python's metric with this name, so the two share their totals.
local function declare(class, field, help, labels, bounds)
    labels = labels or {}
    local names = ffi.new("const char *[?]", #labels, labels)
    local edges = bounds and ffi.new("double[?]", #bounds, bounds)
    local fields = ffi.new("shmstat_field", field)
    fields.help, fields.is_float, fields.bounds, fields.bound_count = help, true, edges, bounds and #bounds or 0
    local kind = handle("shmstat_kind", C.shmstat_kind_free, function(place)
        return C.shmstat_register(segment, ffi.new("shmstat_definition", {
            name = field.exported_name, labels = names, label_count = #labels, fields = fields, field_count = 1,
        }), place)
    end)
    -- `kept` holds what the definition pointed into until it had been copied.
    local kept = { names, edges, fields, field, help, labels }
    return setmetatable({ kind = kind, name = field.exported_name, label_count = #labels, kept = kept }, class)
end

local Counter = { series = series, of_series = { __index = {} } }
Counter.__index = Counter

function Counter:inc(amount, values) update(self, ADD, amount or 1, values) end
function Counter.of_series.__index:inc(amount) C.shmstat_add(self.held, 0, amount or 1) end

-- `labels` is a list of names. Its page shows it as NAME_total.
function M.counter(name, help, labels)
    local field = { name = "total", type = COUNTER, exported_name = (name:gsub("_total$", "")) }
    return declare(Counter, field, help, labels)
end

local Histogram = { series = series, of_series = { __index = {} } }
Histogram.__index = Histogram

function Histogram:observe(value, values) update(self, OBSERVE, value, values) end
function Histogram.of_series.__index:observe(value) C.shmstat_observe(self.held, 0, value) end

-- Without `bounds`, it has 14 from 0.005 to 10.
function M.histogram(name, help, labels, bounds)
    return declare(Histogram, { name = "observed", type = HISTOGRAM, exported_name = name }, help, labels, bounds)
end

-- By the address of the request, since an internal redirect empties `ngx.ctx`.
local in_flight, spare = {}, {}

local function this_request()
    return tonumber(ffi.cast("uintptr_t", get_request()))
end

-- In `log_by_lua`.
function M.end_request()
    local key = this_request()
    local request = in_flight[key]
    if request then
        C.shmstat_end(request.guard)
        C.shmstat_task_free(request.task)
        in_flight[key], spare[#spare + 1] = nil, request
    end
end

-- In `rewrite_by_lua`: shows the request as an activity, without its query string, until `end_request`.
function M.begin_request(route)
    if ngx.is_subrequest then return end
    local key = this_request()
    if not (in_flight[key] and ngx.req.is_internal()) then
        -- An earlier request at this address may have ended in a location with another `log_by_lua`.
        M.end_request()
        local request = table.remove(spare) or { guard = ffi.new "shmstat_guard" }
        local text = ngx.req.get_method() .. " " .. ngx.var.uri
        request.task, in_flight[key] = C.shmstat_task_new(segment), request
        C.shmstat_activity(segment, request.task, text, #text, request.guard)
    end
    if route then C.shmstat_set_route(segment, in_flight[key].task, route, #route) end
end

-- In `content_by_lua`: answers with the totals of all workers.
function M.serve_metrics()
    local place = ffi.new "shmstat_page *[1]"
    check(C.shmstat_read_page(segment, ngx.var.http_accept, place))
    local content_type, body = ffi.string(place[0].content_type), ffi.string(place[0].body, place[0].length)
    C.shmstat_page_free(place[0])
    ngx.header.content_type = content_type
    ngx.print(body)
end

return M
