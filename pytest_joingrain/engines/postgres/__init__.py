"""PostgreSQL 15 to 18, through psycopg 3."""
