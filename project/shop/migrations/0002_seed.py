from django.db import migrations

PRICES = """
INSERT INTO seawall_shop_price (sku, cents)
VALUES ('CABLE-2M', 690), ('DOCK-7', 12900), ('SSD-1T', 8450), ('USB-64', 1190)
"""
INVOICES = """
INSERT INTO seawall_shop_invoice (client, cents, reminders)
VALUES ('Company 0001', 5000, 0), ('Company 0002', 12000, 0), ('Company 0003', 7500, 0)
"""
# Made by the database, in a tenth of the time that `bulk_create` takes. The remainders scatter the values.
CONTRACTS = """
INSERT INTO seawall_shop_contract (client, product, cents)
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 199999)
SELECT printf('Company %04d', 1 + n / 80), 'Plan ' || (n * n % 9973 % 60), 1000 + n * n % 99991 FROM numbers
"""


class Migration(migrations.Migration):
    dependencies = [("seawall_shop", "0001_initial")]
    operations = [migrations.RunSQL([PRICES, INVOICES, CONTRACTS], migrations.RunSQL.noop)]
