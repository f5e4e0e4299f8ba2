openapi: 3.1.0
info:
  title: kubefault control API
  version: v1
  description: Loads, watches and lifts the plans of one proxy. Ignore fields that you do not know.
security: [{token: []}, {}]
paths:
  /:
    get:
      summary: The live page
      responses:
        "200": {description: The page, content: {text/html: {}}}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
  /healthz:
    get:
      summary: Whether the proxy runs. It needs no token
      security: []
      responses:
        "200":
          description: It does
          content: {application/json: {schema: {type: object, required: [status], properties: {status: {const: ok}}}}}
        "403": {$ref: "#/components/responses/Refusal"}
  /metrics:
    get:
      summary: Metrics for Prometheus
      responses:
        "200": {description: The metrics, content: {application/openmetrics-text: {}}}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
  /v1/events:
    get:
      summary: The journal from now on, with a heartbeat record after 5 s of silence
      parameters:
        - {name: faultsOnly, in: query, description: Leave out what no fault touched, schema: {type: boolean, default: false}, example: "true"}
      responses:
        "200": {description: One record on each line, content: {application/x-ndjson: {}}}
        "400": {$ref: "#/components/responses/Refusal"}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
        "429": {$ref: "#/components/responses/Refusal"}
  /v1/history:
    get:
      summary: The journal's last ten minutes, as far as the proxy has kept them
      responses:
        "200": {description: "One record on each line, the oldest first", content: {application/x-ndjson: {}}}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
  /v1/plans:
    get:
      summary: Every plan, lifted ones too
      responses:
        "200":
          description: In name order
          content:
            application/json:
              schema: {type: object, required: [plans], properties: {plans: {type: array, items: {$ref: "#/components/schemas/Plan"}}}}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
    delete:
      summary: Lifts every plan
      responses:
        "204": {description: No fault is in force}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
  /v1/plans/{name}:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      summary: A plan's state and counters
      responses:
        "200": {$ref: "#/components/responses/Plan"}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
        "404": {$ref: "#/components/responses/Refusal"}
    put:
      summary: Loads or replaces a plan, whole or not at all. The same plan again, while it is active, only gets the new ttl
      parameters:
        - $ref: "#/components/parameters/ttl"
        - $ref: "#/components/parameters/holder"
        - {name: startIn, in: query, description: "Its clocks start anew this long after the request came, at most 1h", schema: {type: string}, example: 1ms}
        - {name: dryRun, in: query, description: Count and journal what it would hit, schema: {type: boolean, default: false}, example: "true"}
      requestBody: {$ref: "#/components/requestBodies/Plan"}
      responses:
        "200": {$ref: "#/components/responses/Plan"}
        "400": {$ref: "#/components/responses/Refusal"}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
        "408": {$ref: "#/components/responses/Refusal"}
        "409": {$ref: "#/components/responses/Refusal"}
    delete:
      summary: Lifts a plan
      parameters: [{$ref: "#/components/parameters/holder"}]
      responses:
        "204": {description: It is not in force}
        "400": {$ref: "#/components/responses/Refusal"}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
        "404": {$ref: "#/components/responses/Refusal"}
  /v1/plans/{name}/check:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      summary: Whether a PUT of this plan would be taken. It changes nothing
      parameters: [{$ref: "#/components/parameters/ttl"}]
      requestBody: {$ref: "#/components/requestBodies/Plan"}
      responses:
        "204": {description: It would}
        "400": {$ref: "#/components/responses/Refusal"}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
        "408": {$ref: "#/components/responses/Refusal"}
        "409": {$ref: "#/components/responses/Refusal"}
  /v1/plans/{name}/renew:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      summary: Gives an active plan a new ttl. Unlike a PUT, it never brings a lifted one back
      parameters: [{$ref: "#/components/parameters/ttl"}, {$ref: "#/components/parameters/holder"}]
      responses:
        "200": {$ref: "#/components/responses/Plan"}
        "400": {$ref: "#/components/responses/Refusal"}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
        "404": {$ref: "#/components/responses/Refusal"}
        "409": {$ref: "#/components/responses/Refusal"}
  /v1/plans/{name}/rules/{rule}/disable:
    parameters: [{$ref: "#/components/parameters/name"}, {$ref: "#/components/parameters/rule"}]
    post:
      summary: Closes a rule's window
      responses:
        "204": {description: It is closed}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
        "404": {$ref: "#/components/responses/Refusal"}
  /v1/plans/{name}/rules/{rule}/enable:
    parameters: [{$ref: "#/components/parameters/name"}, {$ref: "#/components/parameters/rule"}]
    post:
      summary: Starts a rule's clock
      responses:
        "204": {description: It runs}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
        "404": {$ref: "#/components/responses/Refusal"}
        "409": {$ref: "#/components/responses/Refusal"}
  /v1/status:
    get:
      summary: The proxy, its listeners and guards, and its plans with their rules in words
      responses:
        "200": {description: The status, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        "401": {$ref: "#/components/responses/Refusal"}
        "403": {$ref: "#/components/responses/Refusal"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The content of --admin-token-file}
  parameters:
    name: {name: name, in: path, required: true, schema: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"}}
    rule: {name: rule, in: path, required: true, schema: {type: string}}
    holder: {name: holder, in: query, description: "A number of your own. With it, renewing or lifting acts only on a plan that was loaded with it", schema: {type: integer}, example: "7"}
    ttl: {name: ttl, in: query, description: "It is lifted after this long, or never with `none`. The proxy's `limits.maxTTL` caps it", schema: {type: string, default: 15m}, example: 5m}
  requestBodies:
    Plan:
      required: true
      description: Up to 1 MiB. `kubefault schema` prints its JSON Schema
      content: {application/yaml: {}, application/json: {}}
  responses:
    Plan: {description: The plan, content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}}
    Refusal:
      description: >-
        400 a bad plan or parameter; 401 no token or a wrong one; 403 a foreign Origin or Host or, without a token, another user;
        404 no such plan or rule;
        408 the body took over 10 s; 409 the plan is lifted or was so during the request, a guard does not hold, the proxy is stopping, or 256 plans are
        active; 429 the events have 32 readers
      content: {application/json: {schema: {type: object, required: [message], properties: {message: {type: string}}}}}
  schemas:
    Plan:
      type: object
      required: [name, state, seed, rules]
      properties:
        name: {type: string}
        state: {enum: [active, deleted, expired, aborted]}
        reason: {type: string, description: Why it was aborted}
        expiresInMs: {type: integer}
        dryRun: {const: true, description: "`fired` then counts what would have been altered"}
        seed: {type: integer}
        rules:
          type: array
          items:
            type: object
            required: [name, open, matched, fired, skipped]
            properties:
              name: {type: string}
              open: {type: boolean}
              matched: {type: integer}
              fired: {type: integer}
              skipped: {type: integer}
              "on": {type: string, description: Only in /v1/status}
              does: {type: string, description: Only in /v1/status}
              idle: {type: string, description: "Only in /v1/status. Why it cannot fire now, in words"}
              neverFired: {type: boolean, description: "Only in /v1/status. It was switched on, is not optional, and has not fired"}
    Status:
      type: object
      required: [name, version, time, dryRun, draining, listeners, guards, limits, held, problems, plans]
      properties:
        name: {type: string}
        version: {type: string}
        time: {type: string, format: date-time}
        dryRun: {type: boolean}
        draining: {type: boolean}
        listeners:
          type: array
          items:
            type: object
            required: [name, link, address, connections, watches]
            properties:
              name: {type: string}
              link: {enum: [etcd, kube, peer, webhook, aggregated, tcp]}
              address: {type: string}
              connections: {type: integer}
              watches: {type: integer}
        guards:
          type: array
          items:
            type: object
            required: [name, tripped, failures]
            properties:
              name: {type: string}
              tripped: {type: boolean}
              failures: {type: integer, description: "In a row, up to now"}
              problem: {type: string}
        limits: {type: array, items: {type: string}, description: In words}
        held:
          type: object
          description: The calls that faults keep waiting now
          required: [count, calls]
          properties:
            count: {type: integer}
            calls:
              type: array
              description: Up to 100, the oldest first
              items:
                type: object
                properties: {rule: {type: string}, link: {type: string}, caller: {type: string}, call: {type: string}, heldMs: {type: integer}}
        problems: {type: array, items: {type: string}, description: "Edits of files that are not in force, and records that the journal has lost"}
        plans: {type: array, items: {$ref: "#/components/schemas/Plan"}}
