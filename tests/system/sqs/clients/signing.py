"""boto3 against a broker with authentication. KEYS holds a key and its secret for each name that is used here."""

import json
import os
import unittest

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

KEYS = json.loads(os.environ["KEYS"])


def client(name, region="us-east-1", **overrides):
    key, secret = KEYS[name]
    credentials = {"aws_access_key_id": key, "aws_secret_access_key": secret} | overrides
    config = Config(retries={"total_max_attempts": 1})
    return boto3.client("sqs", endpoint_url=os.environ["FRESHQ_URL"], region_name=region, config=config, **credentials)


def code_of(call, **fields):
    try:
        call(**fields)
    except ClientError as error:
        return error.response["Error"]["Code"]
    return "OK"


class Signing(unittest.TestCase):
    def test_a_message_goes_round_in_any_region_and_names_its_sender(self):
        url = client("read-write", "eu-west-3").create_queue(QueueName="round")["QueueUrl"]
        attributes = {"n": {"DataType": "Binary", "BinaryValue": b"\0\xff"}}
        sent = client("write-only").send_message(QueueUrl=url, MessageBody="é  🐝", MessageAttributes=attributes)
        sqs = client("read-write")
        (message,) = sqs.receive_message(QueueUrl=url, AttributeNames=["All"], MessageAttributeNames=["All"])["Messages"]
        self.assertEqual((message["MessageId"], message["Body"]), (sent["MessageId"], "é  🐝"))
        self.assertEqual((message["MessageAttributes"], message["Attributes"]["SenderId"]), (attributes, "write-only"))
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        with self.assertRaises(sqs.exceptions.QueueDoesNotExist):
            sqs.get_queue_url(QueueName="absent")

    def test_each_role_may_do_only_its_own(self):
        url = client("admin").create_queue(QueueName="roles")["QueueUrl"]
        roles = ["write-only", "read-only", "read-write", "admin"]
        cases = [
            ("get_queue_url", {"QueueName": "roles"}, roles),
            ("send_message", {"QueueUrl": url, "MessageBody": "x"}, ["write-only", "read-write", "admin"]),
            ("list_queues", {}, roles[1:]),
            ("get_queue_attributes", {"QueueUrl": url}, roles[1:]),
            ("receive_message", {"QueueUrl": url}, roles[2:]),
            ("create_queue", {"QueueName": "roles"}, roles[2:]),
            ("set_queue_attributes", {"QueueUrl": url, "Attributes": {"DelaySeconds": "0"}}, roles[2:]),
            ("tag_queue", {"QueueUrl": url, "Tags": {"a": "b"}}, roles[2:]),
            ("purge_queue", {"QueueUrl": url}, ["admin"]),
            ("delete_queue", {"QueueUrl": url}, ["admin"]),
        ]
        for action, fields, allowed in cases:
            codes = [code_of(getattr(client(role), action), **fields) for role in roles]
            self.assertEqual(codes, ["OK" if role in allowed else "AccessDenied" for role in roles], action)

    def test_wrong_credentials_are_told_apart(self):
        cases = [
            (client("admin", aws_secret_access_key=KEYS["read-only"][1]), "SignatureDoesNotMatch"),
            (client("admin", aws_access_key_id="AKIAUNKNOWN"), "InvalidClientTokenId"),
            (client("of another broker"), "InvalidClientTokenId"),
        ]
        for sqs, code in cases:
            self.assertEqual(code_of(sqs.list_queues), code)

    def test_a_request_that_was_changed_after_signing_is_refused(self):
        def change_body(request, **_):
            request.body = request.body.replace(b"honest", b"forged")

        sqs = client("admin")
        sqs.meta.events.register("before-send.sqs.*", change_body)
        self.assertEqual(code_of(sqs.create_queue, QueueName="honest"), "SignatureDoesNotMatch")

    def test_tenants_stay_apart(self):
        ours, theirs = client("admin"), client("other tenant")
        url = ours.create_queue(QueueName="apart")["QueueUrl"]
        ours.send_message(QueueUrl=url, MessageBody="ours")
        self.assertNotIn("QueueUrls", theirs.list_queues())
        self.assertEqual(code_of(theirs.receive_message, QueueUrl=url), "AWS.SimpleQueueService.NonExistentQueue")
        theirs.create_queue(QueueName="apart")
        self.assertNotIn("Messages", theirs.receive_message(QueueUrl=url))
        handle = ours.receive_message(QueueUrl=url)["Messages"][0]["ReceiptHandle"]
        self.assertEqual(code_of(theirs.delete_message, QueueUrl=url, ReceiptHandle=handle), "ReceiptHandleIsInvalid")


unittest.main()
