"""The variables that Pi's built-in providers read. A test compares these tables with Pi's."""

from typing import Final

BEDROCK: Final = "amazon-bedrock"
VERTEX: Final = "google-vertex"
_QWEN: Final = "QWEN_TOKEN_PLAN"
_AZURE_SETTINGS: Final = tuple(
    f"AZURE_OPENAI_{name}"
    for name in ("API_VERSION", "BASE_URL", "DEPLOYMENT_NAME_MAP", "RESOURCE_NAME")
)

# Any one of these variables is a login for its provider. Each built-in provider has an entry.
KEY_VARIABLES: Final[dict[str, tuple[str, ...]]] = {
    BEDROCK: (
        *("AWS_BEARER_TOKEN_BEDROCK", "AWS_PROFILE", "AWS_ACCESS_KEY_ID"),
        *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    ),
    "ant-ling": ("ANT_LING_API_KEY",),
    "anthropic": (
        *("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY"),
        "ANTHROPIC_IDENTITY_TOKEN_FILE",
    ),
    "azure": ("AZURE_OPENAI_API_KEY",),
    "azure-openai-responses": ("AZURE_OPENAI_API_KEY",),  # Older versions of Pi use this name.
    "baseten": ("BASETEN_API_KEY",),
    "cerebras": ("CEREBRAS_API_KEY",),
    "cloudflare-ai-gateway": ("CLOUDFLARE_API_KEY",),
    "cloudflare-workers-ai": ("CLOUDFLARE_API_KEY",),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "fireworks": ("FIREWORKS_API_KEY",),
    "github-copilot": ("COPILOT_GITHUB_TOKEN",),
    "google": ("GEMINI_API_KEY",),
    "google-ai-ultra": (),
    VERTEX: ("GOOGLE_CLOUD_API_KEY",),
    "groq": ("GROQ_API_KEY",),
    "huggingface": ("HF_TOKEN",),
    "kimi-coding": ("KIMI_API_KEY",),
    "llama.cpp": ("LLAMA_API_KEY",),
    "meta": ("META_API_KEY",),
    "minimax": ("MINIMAX_API_KEY",),
    "minimax-cn": ("MINIMAX_CN_API_KEY",),
    "mistral": ("MISTRAL_API_KEY",),
    "moonshotai": ("MOONSHOT_API_KEY",),
    "moonshotai-cn": ("MOONSHOT_API_KEY",),
    "nvidia": ("NVIDIA_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "openai-codex": (),
    "opencode": ("OPENCODE_API_KEY",),
    "opencode-go": ("OPENCODE_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY",),
    "qwen-token-plan": (f"{_QWEN}_TEAM_API_KEY", f"{_QWEN}_API_KEY"),
    "qwen-token-plan-cn": (f"{_QWEN}_TEAM_CN_API_KEY", f"{_QWEN}_CN_API_KEY"),
    "qwen-token-plan-individual": (f"{_QWEN}_INDIVIDUAL_API_KEY", f"{_QWEN}_API_KEY"),
    "qwen-token-plan-individual-cn": (f"{_QWEN}_INDIVIDUAL_CN_API_KEY", f"{_QWEN}_CN_API_KEY"),
    "radius": ("RADIUS_API_KEY",),
    "together": ("TOGETHER_API_KEY",),
    "typesafe": ("TYPESAFE_API_KEY",),
    "vercel-ai-gateway": ("AI_GATEWAY_API_KEY",),
    "xai": ("XAI_API_KEY",),
    "xiaomi": ("XIAOMI_API_KEY",),
    "xiaomi-token-plan-ams": ("XIAOMI_TOKEN_PLAN_AMS_API_KEY",),
    "xiaomi-token-plan-cn": ("XIAOMI_TOKEN_PLAN_CN_API_KEY",),
    "xiaomi-token-plan-sgp": ("XIAOMI_TOKEN_PLAN_SGP_API_KEY",),
    "zai": ("ZAI_API_KEY",),
    "zai-coding-cn": ("ZAI_CODING_CN_API_KEY",),
}
# These complete a login, and are no login by themselves.
MORE_KEY_VARIABLES: Final = {
    BEDROCK: (
        *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME"),
        *("AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ),
    "anthropic": (
        *("ANTHROPIC_FEDERATION_RULE_ID", "ANTHROPIC_ORGANIZATION_ID"),
        *("ANTHROPIC_SERVICE_ACCOUNT_ID", "ANTHROPIC_WORKSPACE_ID"),
    ),
    VERTEX: ("GOOGLE_APPLICATION_CREDENTIALS",),
}
# These say where and how a provider is called, with any key.
SETTING_VARIABLES: Final = {
    BEDROCK: (
        *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_BEDROCK_FORCE_CACHE", "AWS_BEDROCK_SKIP_AUTH"),
        *("AWS_BEDROCK_FORCE_HTTP1", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
        *("AWS_USE_FIPS_ENDPOINT", "AWS_STS_REGIONAL_ENDPOINTS", "AWS_EC2_METADATA_DISABLED"),
    ),
    "azure": _AZURE_SETTINGS,
    "azure-openai-responses": _AZURE_SETTINGS,
    "cloudflare-ai-gateway": ("CLOUDFLARE_ACCOUNT_ID", "CLOUDFLARE_GATEWAY_ID"),
    "cloudflare-workers-ai": ("CLOUDFLARE_ACCOUNT_ID",),
    VERTEX: ("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
    "llama.cpp": ("LLAMA_BASE_URL",),
    "openai": ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
}
# Each of these names a file with a key in it, which its platform may replace at any time.
FILE_VARIABLES: Final = (
    *("ANTHROPIC_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
# A provider of the user's own that speaks one of these APIs reads that provider's variables.
PROVIDER_OF_API: Final = {
    "bedrock-converse-stream": BEDROCK,
    "google-vertex": VERTEX,
    "azure-openai-responses": "azure",
}
