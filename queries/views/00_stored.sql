-- One row per stored span, copies included, and one per stored outcome.
-- Only a bare DuckDB shell runs this file, after SET VARIABLE store = 'folder'. otel-stall lists the files itself.

-- DuckDB 2.0.1 takes a LEFT JOIN with an empty, twice-read CTE to give no rows, and drops filters.
SET disabled_optimizers = 'statistics_propagation';

CREATE OR REPLACE TEMP VIEW stored_spans AS
SELECT * FROM read_parquet(getvariable('store') || '/spans/*/*.parquet', hive_partitioning = false);

CREATE OR REPLACE TEMP VIEW stored_outcomes AS
SELECT * FROM read_parquet(getvariable('store') || '/outcomes/*.parquet');
