-- One row per span.
-- Senders retry, and a copy looks exactly like a stall. Seeded programs reuse ids, so the start is part of the identity.
CREATE OR REPLACE TEMP TABLE spans AS
WITH copied AS (
    SELECT trace_key, span_id, start_ns
    FROM stored_spans
    GROUP BY trace_key, span_id, start_ns
    HAVING count(*) > 1
)

SELECT * FROM stored_spans ANTI JOIN copied USING (trace_key, span_id, start_ns)
UNION ALL
SELECT * FROM stored_spans SEMI JOIN copied USING (trace_key, span_id, start_ns)
QUALIFY row_number() OVER (PARTITION BY trace_key, span_id, start_ns ORDER BY ingested_ns DESC) = 1;
