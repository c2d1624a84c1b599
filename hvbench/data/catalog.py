"""The data sets that `hvbench data fetch` knows: addresses, checksums, and where each file's content goes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str
    """`algorithm:digest`. Of an archive as it is; of a single .gz file's content, because mirrors recompress."""
    members: dict[str, str] = field(default_factory=dict)
    """For an archive: the file that each wanted member is appended to."""

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]


def _gzipped(base_url: str, sha256_by_name: dict[str, str]) -> list[Download]:
    return [Download(f"{base_url}/{name}.gz", f"sha256:{digest}") for name, digest in sha256_by_name.items()]


def _sides(member_stem: str) -> dict[str, str]:
    return {f"{member_stem}.{language}": f"train.{language}" for language in ("en", "de")}


CATALOG = {
    "mnist": _gzipped(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        {
            "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        },
    ),
    "multi30k": _gzipped(
        "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw",
        {
            "train.en": "460a15fbd157e34a7a9957ee388c1ca247fe47af3ef25fb50442af6c274e0fc6",
            "train.de": "2c2b73fd2b548fbcde3a875e0a78d6ee94d498bfdee6bd3eae3945779e9ddf72",
            "val.en": "1f2a23d992769b5b3d209b0a10dd0b77c08cceb1f20dfb97ed0aafa49d107227",
            "val.de": "660e09eb7e1da2f856ea13ee5ad3cf6d36b3d5b0b733c857e94c5747a3dfc660",
            "test_2016_flickr.en": "399a4382932c1aadd3ceb9bef1008d388a64c76d4ae4e9d4728c6f4301cac182",
            "test_2016_flickr.de": "4be6b5b3236b79c25475c6bb829800a7ce559e9ba7a1f6c2394fe4d40be46d16",
        },
    ),
    # The SHA-256 sums are those that TensorFlow Datasets lists, the MD5 sums those that sacreBLEU lists.
    "wmt16": [
        Download(
            "https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
            "sha256:0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
            _sides("training/europarl-v7.de-en"),
        ),
        Download(
            "https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
            "sha256:c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
            _sides("commoncrawl.de-en"),
        ),
        Download(
            "https://data.statmt.org/wmt16/translation-task/training-parallel-nc-v11.tgz",
            "sha256:cfe8ab047e05043476e498ee765c98e939c7b7d6d294e856344c84476b619d6a",
            _sides("training-parallel-nc-v11/news-commentary-v11.de-en"),
        ),
        Download(
            "https://statmt.org/wmt13/test.tgz",
            "md5:48eca5d02f637af44e85186847141f67",
            {"test/newstest2013-src.en.sgm": "newstest2013.en", "test/newstest2013-src.de.sgm": "newstest2013.de"},
        ),
        Download(
            "https://statmt.org/wmt14/test-full.tgz",
            "md5:a8cd784e006feb32ac6f3d9ec7eb389a",
            {
                "test-full/newstest2014-deen-src.en.sgm": "newstest2014.en",
                "test-full/newstest2014-deen-ref.de.sgm": "newstest2014.de",
            },
        ),
    ],
}
