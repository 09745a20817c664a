-- A ledger of format 1, written against the sandbox and dumped by SQLite. PostgreSQL reads it too.
BEGIN TRANSACTION;
CREATE TABLE pearl_migrations (version INTEGER PRIMARY KEY);
INSERT INTO "pearl_migrations" VALUES(1);
CREATE TABLE pearl_payments (
            id TEXT PRIMARY KEY,
            created_at BIGINT NOT NULL,
            model TEXT NOT NULL,
            customer TEXT,
            scheme TEXT NOT NULL,
            network TEXT NOT NULL,
            asset TEXT NOT NULL,
            payer TEXT NOT NULL,
            pay_to TEXT NOT NULL,
            amount BIGINT NOT NULL CHECK (amount >= 0),
            nonce TEXT NOT NULL,
            valid_before BIGINT NOT NULL,
            state TEXT NOT NULL,
            charged BIGINT CHECK (charged BETWEEN 0 AND amount),
            transaction_hash TEXT,
            delivered INTEGER NOT NULL DEFAULT 0,
            settlement TEXT,
            reported_at BIGINT,
            key_hash TEXT,
            permit_nonce BIGINT
        );
INSERT INTO "pearl_payments" VALUES('pay_18f6fcb7710d91d61e5811f25216',1798902966013824,'surplus/zai-org/glm-4.5','ann','exact','eip155:8453','0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913','0xF9233A0a3144a82b3E74a36a35620e1049667808','0xBb575f404ccc93Dce7319018fC6F6D4E5E726895',12000,'0xa27441a4a5b5d444b80e70accfdc0c0708083d2e661a8df37aac9610afa5b408',1798903266,'settled',12000,'0x9f8aa57b670eb3863e2202d67254d032573a1ab599bceba0c73759aaaf884781',1,'{"success":true,"transaction":"0x9f8aa57b670eb3863e2202d67254d032573a1ab599bceba0c73759aaaf884781","network":"eip155:8453","payer":"0xF9233A0a3144a82b3E74a36a35620e1049667808"}',1798902966137102,'9f498b14eafbf04b3cedeb1af079c2a56a850c4247d889f2228a31e5725ba8f2',NULL);
INSERT INTO "pearl_payments" VALUES('pay_18f6fcb77a377c7418de6614bebc',1798902966145149,'surplus/zai-org/glm-4.5','ann','exact','eip155:8453','0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913','0xF9233A0a3144a82b3E74a36a35620e1049667808','0xBb575f404ccc93Dce7319018fC6F6D4E5E726895',12000,'0x0e1645186d238335cfbf9524709ba93fa6f978932729fd954c38588377e260a3',1798903266,'expired',0,NULL,1,'{"success":true,"transaction":"0x8ac760bf9f64ce1dd6519e59841065d5cdc0331f8292ac1949e7ba460f16e512","network":"eip155:8453","payer":"0xF9233A0a3144a82b3E74a36a35620e1049667808"}',1798902966173082,NULL,NULL);
INSERT INTO "pearl_payments" VALUES('pay_18f6fcb77c46622cc2cd25cca161',1798902966175443,'surplus/zai-org/glm-4.5',NULL,'exact','eip155:8453','0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913','0xF9233A0a3144a82b3E74a36a35620e1049667808','0xBb575f404ccc93Dce7319018fC6F6D4E5E726895',12000,'0x4d9cf9efd6a9e26ed81eac9c22cf096fd7548b74e4c6b24fce6e7046a72cb94d',1798903266,'canceled',0,'0xb285024415e604ba568d478ba2c363964ba3123f53d8c6eb8fe24a68650e8c0a',0,NULL,NULL,NULL,NULL);
INSERT INTO "pearl_payments" VALUES('pay_18f6fcb77ec8c5be7ec51dabe1f4',1798902966221887,'surplus/zai-org/glm-4.5',NULL,'exact','eip155:8453','0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913','0xF9233A0a3144a82b3E74a36a35620e1049667808','0xBb575f404ccc93Dce7319018fC6F6D4E5E726895',12000,'0x9221d010c99cdea10881c6e8fce57115020dc8b64d7b528a41df9a3df6a638b7',1798903266,'released',0,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "pearl_payments" VALUES('pay_18f6fcb789771a1804188f349657',1798903276396683,'surplus/zai-org/glm-4.5','ann','exact','eip155:8453','0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913','0xF9233A0a3144a82b3E74a36a35620e1049667808','0xBb575f404ccc93Dce7319018fC6F6D4E5E726895',12000,'0x03c28f08298045226423091d6cf4472ee605c0413b84cc41f4a57b6e99d63e75',1798903576,'pending',NULL,NULL,0,NULL,NULL,NULL,NULL);
INSERT INTO "pearl_payments" VALUES('pay_18f6fcb789e1d82aafbde8ffafb9',1798903276403689,'surplus/zai-org/glm-4.5','Zoë','exact','eip155:8453','0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913','0xF9233A0a3144a82b3E74a36a35620e1049667808','0xBb575f404ccc93Dce7319018fC6F6D4E5E726895',12000,'0xfd6279a0dd77c562b9782b732b9f2a0099f4e15261c9a49f9f30cf684f778e2f',1798903576,'reported',NULL,'0x5c70681d23750df79989c4945eeb6b0056c9c3efd125f5381cd3d02d67c12b52',0,'{"success":true,"transaction":"0x5c70681d23750df79989c4945eeb6b0056c9c3efd125f5381cd3d02d67c12b52","network":"eip155:8453","payer":"0xF9233A0a3144a82b3E74a36a35620e1049667808"}',1798903276414714,NULL,NULL);
CREATE TABLE pearl_strikes (
            model TEXT PRIMARY KEY,
            strikes INTEGER NOT NULL,
            last_at BIGINT NOT NULL
        );
INSERT INTO "pearl_strikes" VALUES('surplus/zai-org/glm-4.5',3,1798903276414714);
CREATE TABLE pearl_tallies (
            scope TEXT PRIMARY KEY,
            since BIGINT NOT NULL,
            recent BIGINT NOT NULL CHECK (recent >= 0),
            total BIGINT NOT NULL CHECK (total >= 0)
        );
INSERT INTO "pearl_tallies" VALUES('eip155:8453 payer 0xF9233A0a3144a82b3E74a36a35620e1049667808',1798816876396683,36000,36000);
INSERT INTO "pearl_tallies" VALUES('eip155:8453 customer ann',1798816876396683,24000,24000);
INSERT INTO "pearl_tallies" VALUES('eip155:8453 customer Zoë',1798816876403689,12000,12000);
CREATE INDEX pearl_payments_by_time ON pearl_payments (created_at);
CREATE INDEX pearl_payments_by_payer ON pearl_payments (payer, created_at);
CREATE INDEX pearl_payments_by_customer ON pearl_payments (customer, created_at)
            WHERE customer IS NOT NULL;
CREATE INDEX pearl_payments_by_key ON pearl_payments (key_hash, created_at)
            WHERE key_hash IS NOT NULL;
CREATE INDEX pearl_payments_open ON pearl_payments (state, scheme, created_at)
            WHERE state IN ('pending', 'reported');
CREATE INDEX pearl_payments_by_deadline ON pearl_payments (network, valid_before)
            WHERE state IN ('pending', 'reported');
CREATE INDEX pearl_payments_by_report ON pearl_payments (payer, reported_at)
            WHERE scheme = 'upto';
CREATE INDEX pearl_payments_with_permit ON pearl_payments (payer, valid_before)
            WHERE permit_nonce IS NOT NULL;
COMMIT;
