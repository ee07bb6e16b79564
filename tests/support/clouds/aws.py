"""EC2, and the STS that gives a pod's web identity its keys."""

import re

from aiohttp import web

from tests.support.cloud import FakeCloud

_ERRORS = {
    401: (400, "RequestExpired"),
    403: (403, "UnauthorizedOperation"),
    429: (503, "RequestLimitExceeded"),
    400: (400, "InvalidInstanceID.NotFound"),
    500: (500, "InternalError"),
}
_GRANT = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>ASIAEXAMPLE</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey><SessionToken>{token}</SessionToken>
<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult>
</AssumeRoleWithWebIdentityResponse>"""


class Fake(FakeCloud):
    provider = "aws"
    renews_tokens = True

    def environment(self, folder):
        (folder / "jwt").write_text("web-identity")
        return {
            "AWS_ENDPOINT_URL_EC2": self.url,
            "AWS_ENDPOINT_URL_STS": self.url,
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/topocast",
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(folder / "jwt"),
        }

    def refuse(self, status, message):
        status, code = _ERRORS[status]
        error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return web.Response(
            text=f"<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>", status=status
        )

    async def handle(self, request):
        form = await request.post()
        if form["Action"] == "AssumeRoleWithWebIdentity":
            assert form["WebIdentityToken"] == "web-identity"
            return web.Response(text=_GRANT.format(secret=self.secret, token=self.issue_token()))
        assert form["Action"] == "DescribeInstanceTopology"
        self.authorize(request.headers.get("X-Amz-Security-Token"))
        region = re.search(r"/[0-9]{8}/([^/]+)/ec2/", request.headers["Authorization"])[1]
        ids = {value for key, value in form.items() if key.startswith("InstanceId.")}
        assert len(ids) <= 100
        assert not (ids and "MaxResults" in form)
        size = int(form.get("MaxResults", 20))
        assert 1 <= size <= 100
        among = [item for item in self.instances if item.region == region and (not ids or item.id in ids)]
        if len(among) < len(ids):
            return self.refuse(400, "an instance does not exist")
        items, token = self.page(region, form.get("NextToken"), size, among)
        body = f"<instanceSet>{''.join(map(_item, items))}</instanceSet>"
        body += f"<nextToken>{token}</nextToken>" if token else ""
        return web.Response(text=f"<DescribeInstanceTopologyResponse>{body}</DescribeInstanceTopologyResponse>")


def _item(instance):
    nodes = "".join(f"<item>{switch}</item>" for switch in reversed(instance.path))
    block = f"<capacityBlockId>{instance.domain}</capacityBlockId>" if instance.domain else ""
    return f"<item><instanceId>{instance.id}</instanceId><networkNodeSet>{nodes}</networkNodeSet>{block}</item>"
