-- One row per model: the calls, tokens, time and money that its stalled runs spent after their stop.
-- A run that went on to succeed wasted nothing. All of a run's tokens are priced at its first model. Takes prices.
WITH by_model AS (
    SELECT
        model,
        count(*) AS stalled,
        CAST(sum(calls_wasted) AS BIGINT) AS calls_wasted,
        CAST(sum(CASE WHEN input_tokens IS NOT NULL THEN input_tokens_wasted END) AS BIGINT) AS input_tokens_wasted,
        CAST(sum(CASE WHEN output_tokens IS NOT NULL THEN output_tokens_wasted END) AS BIGINT) AS output_tokens_wasted,
        sum(seconds_wasted) AS seconds_wasted
    FROM stalled_runs
    GROUP BY model
)

SELECT
    by_model.*,
    CASE WHEN coalesce(input_tokens_wasted, output_tokens_wasted) IS NOT NULL THEN (
        coalesce(input_tokens_wasted, 0) * coalesce(own.input_price, others.input_price)
        + coalesce(output_tokens_wasted, 0) * coalesce(own.output_price, others.output_price)
    ) / 1e6 END AS money_wasted
FROM by_model
LEFT JOIN prices AS own ON lower(own.model) = lower(by_model.model)
LEFT JOIN prices AS others ON others.model = '*'
ORDER BY calls_wasted DESC, stalled DESC, by_model.model NULLS LAST;
