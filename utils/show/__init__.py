"""What people and other programs read: pictures, tables, the report and the dashboard."""
